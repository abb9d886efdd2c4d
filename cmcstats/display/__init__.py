"""Tables, documents and figures in any format. Nothing here knows about fits."""
