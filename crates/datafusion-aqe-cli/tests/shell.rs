//! The shell, as a user runs it.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

const JOIN: &str = "SELECT count(*) AS n FROM range(50000) a JOIN range(9) b USING (value);";

fn shell(folder: &Path, arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-aqe-cli"));
    command
        .args(arguments)
        .current_dir(folder)
        .env("HOME", folder)
        .env("RUST_LOG", "datafusion_aqe=debug");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

#[test]
fn piped_output_holds_only_results_and_logs_go_to_standard_error() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "-q --format csv -m 100m --mem-pool-type fair -d 1g -b 1024 --maxrows inf -p . -c"
        .split(' ');
    let output = shell(folder.path(), &flags.chain([JOIN]).collect::<Vec<_>>(), "");
    assert_eq!(text(&output.stdout), "n\n9\n");
    assert!(text(&output.stderr).contains("decision=broadcast"), "{output:?}");
}

#[test]
fn explain_adaptive_works_in_a_command_in_the_repl_and_in_a_file_saved_on_windows() {
    let folder = tempfile::tempdir().unwrap();
    let sql = format!("SELECT 'é;' AS first; EXPLAIN ADAPTIVE\n{JOIN}\n");
    std::fs::write(
        folder.path().join("q.sql"),
        format!("\u{feff}-- a; comment\n{sql}").replace('\n', "\r\n"),
    )
    .unwrap();
    for (arguments, input) in
        [(&["-c", &sql][..], ""), (&["-f", "q.sql"], ""), (&["-r", "q.sql"], ""), (&[], &sql)]
    {
        let output = shell(folder.path(), arguments, input);
        assert!(
            ["| é; ", "broadcast: Inner join"]
                .iter()
                .all(|part| text(&output.stdout).contains(part)),
            "{output:?}"
        );
    }
}

#[test]
fn reports_are_written_for_queries_and_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        assert!(
            shell(folder.path(), &["--report", "out", "-c", "SET aqe.mode = 'staged'", JOIN], "")
                .status
                .success()
        );
    }
    let mut names: Vec<_> = std::fs::read_dir(folder.path().join("out"))
        .unwrap()
        .map(|f| f.unwrap().file_name())
        .collect();
    names.sort();
    assert_eq!(
        names,
        ["index.html", "query-1.html", "query-1.json", "query-2.html", "query-2.json"]
    );
}

#[test]
fn pages_show_their_sql_as_text_and_the_index_has_the_slowest_first() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| std::fs::read_to_string(folder.path().join("out").join(name)).unwrap();
    let slow = "SELECT count(DISTINCT value) FROM range(3000000)";
    let copy = "COPY (SELECT 'é<i>') TO 'a.csv'\n OPTIONS ('format.null_value' 'secret')";
    assert!(
        shell(folder.path(), &["--report", "out", "-c", &format!("{copy}; {slow}")], "")
            .status
            .success()
    );
    assert!(read("query-1.html").contains("é&lt;i&gt;") && read("query-2.html").contains(slow));
    assert!(
        ["query-1.html", "query-1.json", "index.html"]
            .iter()
            .all(|it| !read(it).contains("secret"))
    );

    shell(folder.path(), &["--report", "out", "-c", "SELECT 1 / (value - 5) FROM range(9)"], "");
    let index = read("index.html");
    let [first, second, third] =
        [1, 2, 3].map(|it| index.find(&format!("query-{it}.html")).unwrap());
    assert!(
        second < first && second < third && index.contains("failed") && !index.contains("<i>"),
        "{index}"
    );

    std::fs::write(folder.path().join("out/index.html"), "mine").unwrap();
    let output = shell(folder.path(), &["--report", "out", "-c", JOIN], "");
    assert!(text(&output.stderr).contains("is another page") && read("index.html") == "mine");
}

#[test]
fn bad_input_fails_and_names_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        (["-f", "absent.sql"], "absent.sql"),
        (["-m", "lots"], "'lots' is not a size"),
        (["-c", "SET aqe.mode = 1"], "aqe.mode"),
    ];
    for (arguments, cause) in cases {
        let output = shell(folder.path(), &arguments, "");
        assert!(
            !output.status.success()
                && [&output.stdout, &output.stderr].iter().any(|out| text(out).contains(cause)),
            "{output:?}"
        );
    }
}

#[test]
fn no_file_runs_unless_all_can_be_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.sql"), "COPY (VALUES (1)) TO 'written.csv';").unwrap();
    for (flag, unreadable) in [("-f", "absent.sql"), ("-f", "."), ("-r", "absent.sql")] {
        let output = shell(folder.path(), &[flag, "a.sql", unreadable], "");
        assert!(!output.status.success() && text(&output.stdout).contains("cannot read"));
        assert!(!folder.path().join("written.csv").exists());
    }
}

#[cfg(unix)]
fn files_under(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| usize::from(entry.path().is_file()) + files_under(&entry.path())).sum()
}

#[cfg(unix)]
#[test]
fn ctrl_c_or_sigterm_leaves_no_spill_file_or_stage_object() {
    let folder = tempfile::tempdir().unwrap();
    let spills = folder.path().join("spills");
    std::fs::create_dir(&spills).unwrap();
    let endless =
        "SELECT count(*) FROM range(9000000000) a JOIN range(9000000000) b USING (value);";
    std::fs::write(folder.path().join("q.sql"), endless).unwrap();
    let to_store = format!("SET aqe.stage_store = 'file://{}'", spills.display());
    let write = format!("COPY (SELECT * FROM range(9000000000)) TO '{}/t.csv'", spills.display());
    for (arguments, signal, status) in [
        (&["-f", "q.sql"][..], "INT", 130),
        (&["-r", "q.sql"], "INT", 130),
        (&["-c", &to_store, endless], "INT", 130),
        (&["-f", "q.sql"], "TERM", 143),
        (&["-c", &write], "TERM", 143),
    ] {
        let mut child = Command::new(env!("CARGO_BIN_EXE_datafusion-aqe-cli"))
            .args(["-q", "-m", "20m"])
            .args(arguments)
            .current_dir(&folder)
            .env("TMPDIR", &spills)
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        while files_under(&spills) == 0 {
            assert_eq!(child.try_wait().unwrap(), None, "it never spilled");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let interrupt = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), Some(status), "{arguments:?}");
        assert_eq!(std::fs::read_dir(&spills).unwrap().count(), 0, "{arguments:?}");
    }
}
