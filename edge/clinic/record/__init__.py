"""What the clinic stores. Every change is one durable transaction, with its audit entry."""
