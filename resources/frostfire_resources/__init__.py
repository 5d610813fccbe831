"""Files that ship with Frostfire. Internal, like every Frostfire package."""
