"""A package, so that the browser and the world end with the last test here."""
