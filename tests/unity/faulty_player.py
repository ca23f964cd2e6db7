"""A player that goes wrong in the way that its first argument names."""

import signal
import sys
import time
from pathlib import Path

from unity_gym_ppo.scenes.player import dial, new_message, shake_hands
from unity_gym_ppo.unity import schema

fault = sys.argv[1]
log = Path(sys.argv[sys.argv.index("-logFile") + 1])
log.write_text("noise\n" * 5000 + f"last words of {fault}\n")
if fault == "exits":
    sys.exit(3)
if fault == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
elif fault != "absent":
    send = dial(int(sys.argv[sys.argv.index("--mlagents-port") + 1]))
    if fault == "future":
        schema.PROTOCOL_VERSION = "2.0.0"
    welcome = shake_hands(send, "4.0.0")
    first_reset = send(new_message())
    log.with_name("heard.bin").write_bytes(first_reset.unity_input.rl_input.side_channel)
    log.with_name("heard.txt").write_text(f"{sys.argv[2:]}\n{welcome}")
    if fault == "quits":
        send(schema.UnityMessage(header={"status": schema.STATUS_CLOSING}))
        sys.exit(0)
time.sleep(120)
