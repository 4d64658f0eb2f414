"""The local fabric: emulated switches on the real clock, without root."""
