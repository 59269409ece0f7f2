"""A program that takes SECONDS to save after SIGNAL, and then writes how often it has got that.

slow_saver.py DIRECTORY SIGNAL SECONDS [finishes]
"""

import signal
import sys
import time
from pathlib import Path

directory, name, seconds = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
received = []
signal.signal(signal.Signals[f"SIG{name}"], lambda *_: received.append(True))
(directory / "ready").touch()
while not received:
    time.sleep(0.02)
(directory / "saving").touch()
time.sleep(seconds)
(directory / "draft").write_text(str(len(received)))
(directory / "draft").rename(directory / "saved")
sys.exit(0 if "finishes" in sys.argv else 1)
