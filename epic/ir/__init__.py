"""The typed intermediate representation: a Program as written, a Plan as lowered."""
