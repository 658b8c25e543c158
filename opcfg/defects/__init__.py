"""Known MXNet defects: their records, and how a record explains a finding."""
