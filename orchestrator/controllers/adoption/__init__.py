"""The leader's duties towards pods and PodGroups that other controllers create."""

from orchestrator.controllers.adoption.adopter import Adopter
from orchestrator.controllers.adoption.gate import GroupGate
from orchestrator.controllers.adoption.notes import PodNotes

__all__ = ["Adopter", "GroupGate", "PodNotes"]
