"""`magicc warm --ray`."""
