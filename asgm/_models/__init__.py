"""Users' fitted models behind one interface. Nothing here explains."""
