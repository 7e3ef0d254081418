"""Every public function, interface and adapter, on shapes far from the usual one."""
