"""The agents that propose changes. An agent never measures, judges or writes the journal."""
