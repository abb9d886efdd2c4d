"""Every study runs in its quick mode, and resumes."""

import pytest

from benchmarks.__main__ import STUDIES, main
from benchmarks.runner import code_key


@pytest.mark.scripts
@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_quick_mode_prints_a_table_and_resumes(study, tmp_path, capsys):
    arguments = [study, "--quick", "--jobs", "1", "--output", str(tmp_path)]
    main(arguments)
    first = capsys.readouterr().out
    assert "|:--" in first
    if study == "dependence":
        stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")}
        main([*arguments, "--runs", "2"])
        assert len(list(tmp_path.rglob("*.json"))) == 2 * len(stamps) > 0
        assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


def test_changed_code_does_not_resume_old_results(tmp_path):
    (source := tmp_path / "model.py").write_text("slope = 1")
    before = code_key([tmp_path])
    assert code_key([tmp_path]) == before
    source.write_text("slope = 2")
    assert code_key([tmp_path]) != before
