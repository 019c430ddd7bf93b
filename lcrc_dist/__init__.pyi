from .classifiers import CRC as CRC
from .classifiers import LCRC as LCRC
from .classifiers import WCRC as WCRC
from .classifiers import ProCRC as ProCRC
from .classifiers.sparse_representation import SRC as SRC
from .errors import InputError as InputError
from .features import HOG as HOG
from .features import INNLP as INNLP
from .features import Eigenfaces as Eigenfaces
from .features import Pixels as Pixels
from .features import RegularizedLDA as RegularizedLDA
from .features.alignment import Aligner as Aligner
from .features.embeddings import ImageEmbedder as ImageEmbedder
from .features.tabular import TableEncoder as TableEncoder
from .saved_model import load_model as load_model

__version__: str
