{
  global: huddle_*;
  local: *;
};
