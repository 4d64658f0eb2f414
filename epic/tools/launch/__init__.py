"""Running a user's program on an emulated fabric."""
