"""Reading the code and SQL that a call hands to an interpreter."""
