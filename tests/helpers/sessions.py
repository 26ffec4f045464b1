"""The parts of a Session that tests take on their own."""

from foldwise.artifacts.ledger import read_ledger
from foldwise.config import load_config
from foldwise.session import Session


def prepare(config):
    session = Session(config)
    return session.competition, session.folds


def ledger_of(source):
    return read_ledger(Session(load_config(source)).paths.ledger)
