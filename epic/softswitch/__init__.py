"""The embedded switch: translates P4 to C and runs it. It knows P4 and nothing of collectives."""
