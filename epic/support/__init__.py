"""What every part needs: errors, text, files, stored formats and building C."""
