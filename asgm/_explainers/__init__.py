"""One model, some inputs and some references give attributions. No library is named here."""
