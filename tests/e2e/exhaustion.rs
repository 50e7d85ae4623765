//! What apps exhaust, kill or flood does not reach the proxy or other apps.
