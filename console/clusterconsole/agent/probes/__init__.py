"""Facts for the checks. Nothing here judges them."""
