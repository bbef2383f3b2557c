from perdure import PENDING
from perdure.testkit import check_journal
from support.examples import load_example
from support.persistence import records


def test_the_store_with_ready_futures_conforms():
    assert check_journal(load_example("ready_store")["TableJournal"])


def test_the_store_with_a_generator_stays_pending_and_conforms():
    make_journal = load_example("pending_store")["SlowJournal"]
    writing = make_journal().write_messages(records(1, 1))
    assert [writing.poll() for _ in range(5)] == [PENDING] * 4 + [None]
    assert check_journal(make_journal)
