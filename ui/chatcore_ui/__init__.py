"""The page, the HTTP routes and the command. Private to Chatcore."""
