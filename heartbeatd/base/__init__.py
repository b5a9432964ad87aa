"""What every part needs: errors, paths, text, routes and events."""
