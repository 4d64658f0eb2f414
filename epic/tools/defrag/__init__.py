"""Moving few workers so that no rack has more rings leaving it than it has uplinks, after MonkeyTree."""
