"""The activity through which SomaAgentHub runs a session's job."""
