"""What an app or a client has on offer: components, skills and client tools."""
