"""What stands between the manager and a switch."""
