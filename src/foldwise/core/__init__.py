"""What every other layer shares: config, task, records, atomic files, plug-ins and errors."""
