# A rule is tried against pushes from each of these.
apt_install git make perl python3
