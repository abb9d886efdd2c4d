"""One HTML file that gives a patient's page as their values are typed."""
