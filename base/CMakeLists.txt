huddle_folder(base LINKS Threads::Threads)
