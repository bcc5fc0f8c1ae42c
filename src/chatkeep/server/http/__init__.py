"""What every route shares: how it is declared, how requests are read and how answers are written."""
