"""Keys under `kaggle`."""

from foldwise.core.config.section import Section


class KaggleConfig(Section):
    code_competition: bool = False
