# OLD
