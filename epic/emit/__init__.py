"""From a Plan to the files of a Bundle."""
