"""What must hold of the README's example after a long life of power cuts."""

from statistics import mean

from sample_sources import run_script

from support.board_scripts import ROOT

EXAMPLE = ROOT / "firmware/examples/first_meter/main.py"


def assert_counts_through_cuts(
    micropython, folder, events, cuts, journal_kib=None, main=EXAMPLE
):
    """The script checks the count at each boot. Returns its figures, as a line."""
    job = {"events": events, "cuts": cuts, "journal_kib": journal_kib, "seed": 1}
    life = run_script(micropython, "meter_under_cuts.py", folder, main=str(main), **job)
    boots = life.pop("boots")
    assert life["events"] >= events and life["cuts"] == cuts, life
    assert life["journal_kib"] == (journal_kib or 256), life
    assert (
        life["marginal_cuts"] == cuts // 3 and life["cuts_in_erases"] >= cuts // 10
    ), life
    assert life["logged"] == [], life
    replayed, read = zip(*boots)
    # What one boot replays depends on how long ago the last snapshot was taken.
    assert max(replayed) <= 250, boots
    # The bytes read depend on what the cut tore, so compare the maxima of many boots.
    assert max(read[10:]) <= 2 * max(read[:10]), boots
    assert mean(read[-10:]) <= 1.25 * mean(read[9:19]), boots
    return (
        f"{life}; (events replayed, bytes read) in the tenth boot {boots[9]}, the last "
        f"{boots[-1]}, at most {max(replayed), max(read[1:])}; on average in boots 10 "
        f"to 19 {mean(replayed[9:19]), mean(read[9:19])}, in the last ten "
        f"{mean(replayed[-10:]), mean(read[-10:])}"
    )
