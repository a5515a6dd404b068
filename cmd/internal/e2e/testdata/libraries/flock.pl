use strict;
use Fcntl ':flock';
my ($how, $path) = @ARGV;
$| = 1;
open(my $f, '>>', $path) or die $!;
$SIG{ALRM} = sub { };
alarm 1 if $how eq 'timeout';
unless (flock $f, { try => LOCK_EX | LOCK_NB, share => LOCK_SH }->{$how} // LOCK_EX) {
	$!{EWOULDBLOCK} || $!{EINTR} or die $!;
	print "busy\n";
	exit;
}
print "got\n";
<STDIN>;
flock $f, LOCK_UN or die $!;
1 while <STDIN>;
