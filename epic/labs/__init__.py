"""Running a bundle: in the simulator, and in Mininet on the embedded switch or BMv2."""
