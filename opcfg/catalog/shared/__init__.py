"""What several families use. There are no entries here."""
