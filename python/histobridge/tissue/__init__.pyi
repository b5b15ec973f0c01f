from .analysis import TissueResult as TissueResult
from .analysis import analyze_tissue as analyze_tissue
from .classification import classify_tissue as classify_tissue
from .output import write_tissue_result as write_tissue_result
from .summary import TissueSummary as TissueSummary
from .tissue_map import TissueMap as TissueMap
