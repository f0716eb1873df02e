"""Finding damage, naming its cause, and saving what it spared."""
