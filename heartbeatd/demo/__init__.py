"""`demo --web`: four scripted agents in a throwaway home, with a past, and with work under way."""
