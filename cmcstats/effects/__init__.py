"""How the effect varies between people, and how much of that holds up."""
