import pty
import sys
import types

from aloft._map import progress
from aloft._map.progress import Figures


def test_a_pipe_gets_plain_lines(capsys):
    display = progress.choose("embed")
    assert not display.is_due()
    display.show(Figures(0, 2000, workers=4, waiting="waiting for 1 H100"))
    display.close(Figures(2000, 2000, failed=1, retried=2))
    first, last = capsys.readouterr().err.splitlines()
    assert first.startswith("embed: 0 of 2,000 items, 0 of 4 workers, waiting for 1 H100 (0:")
    assert last.startswith("embed: 2,000 of 2,000 items, 1 failed, 2 retried, in 0:")


def test_a_terminals_bar_steps_aside_for_what_the_program_prints(monkeypatch):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as seen, open(terminal, "w", buffering=1) as stream:
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stdout", stream)
        monkeypatch.setattr(sys, "stderr", stream)
        display = progress.choose("embed")
        display.show(Figures(1, 2, working=1, workers=1))
        print("a prompt", end="")
        display.show(Figures(1, 2))
        print()
        display.close(Figures(1, 2))
        assert sys.stdout is stream
        text = b""
        while b"stopped after" not in text:
            text += seen.read(4096)
    assert text.startswith(b"\rembed [==========          ] 1 of 2 items, 1 of 1 workers\x1b[K\r\x1b[Ka prompt\r\nembed: 1 of 2 items")


def test_a_notebook_gets_one_output_in_which_text_stays_text():
    shown = []
    handle = types.SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/html"]))
    display = progress.Notebook("embed", lambda bundle, raw, display_id: handle)
    display.note("<script>")
    display.show(Figures(1, 4))
    assert 'max="4" value="1"' in shown[0]
    assert "&lt;script&gt;" in shown[0]
