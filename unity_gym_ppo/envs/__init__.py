"""SB3's, Gymnasium's and PettingZoo's envs, as fixed rows over a feed of reports."""
