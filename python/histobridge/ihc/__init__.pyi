from .output import write_proposals as write_proposals
from .proposals import propose_labels as propose_labels
from .result import IhcResult as IhcResult
from .result import NoProposalsError as NoProposalsError
