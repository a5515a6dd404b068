require "timeout"
how, path = ARGV
$stdout.sync = true
f = File.open(path, File::RDWR | File::CREAT, 0o644)
mode = { "try" => File::LOCK_EX | File::LOCK_NB, "share" => File::LOCK_SH }.fetch(how, File::LOCK_EX)
got = begin
  Timeout.timeout(how == "timeout" ? 0.5 : nil) { f.flock(mode) }
rescue Timeout::Error
  false
end
puts got ? "got" : "busy"
exit unless got
$stdin.gets
f.flock(File::LOCK_UN)
$stdin.read
