<?php
[, $how, $path] = $argv;
$f = fopen($path, 'c');
if (!flock($f, ['try' => LOCK_EX | LOCK_NB, 'share' => LOCK_SH][$how] ?? LOCK_EX, $busy)) {
    exit($busy ? "busy\n" : 1);
}
echo "got\n";
fgets(STDIN);
flock($f, LOCK_UN) or exit(1);
stream_get_contents(STDIN);
