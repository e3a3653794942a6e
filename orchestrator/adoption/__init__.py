"""The leader's duties towards pods and PodGroups that other controllers create."""

from orchestrator.adoption.adopter import Adopter, adopted_names
from orchestrator.adoption.gate import GroupGate
from orchestrator.adoption.notes import PodNotes

__all__ = ["Adopter", "GroupGate", "PodNotes", "adopted_names"]
