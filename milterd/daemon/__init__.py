"""`milterd serve`: a supervisor, its scanning workers, and the maintenance process that does all the database work."""
