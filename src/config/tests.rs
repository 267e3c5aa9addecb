use super::*;

fn with(settings: &[(&str, &str)]) -> Config {
    Config::read(settings.iter().map(|(name, text)| (name.to_string(), text.to_string())))
}

/// The settings that are not the defaults.
fn changes(config: &Config) -> Vec<(&'static str, String)> {
    config.settings().into_iter().filter(|setting| !with(&[]).settings().contains(setting)).collect()
}

#[test]
fn every_switch_works_as_people_type_it_and_changes_nothing_else() {
    let switches = with(&[]).settings().into_iter().filter(|(_, default)| ["0", "1"].contains(&default.as_str()));
    for (name, default) in switches {
        let off = ["0", "off", "False", " NO\r", "\"0\"", "'off' ", "\" 0 \"\r", "0  # slow"];
        let on = ["1", "ON", "true\r", "\"yes\"", " 1 ", "'True'", "\tYes", "'1'\t# 0"];
        let (same, other) = if default == "0" { (off, on) } else { (on, off) };
        for (text, expected) in same.map(|text| (text, vec![])).into_iter().chain(other.map(|text| (text, vec![name])))
        {
            let config = with(&[(name, text)]);
            let changed: Vec<_> = changes(&config).into_iter().map(|(name, _)| name).collect();
            assert_eq!((changed, config.complaints), (expected, vec![]), "{name}={text:?}");
        }
    }
    assert!(with(&[("GGML_SYCL_DEBUG", "2")]).debug);
}

#[test]
fn numbers_and_texts_lose_their_quotes_and_an_empty_value_counts_as_unset() {
    assert_eq!(with(&[("GGML_OP_OFFLOAD_MIN_BATCH", " '8'\r")]).offload_min_batch, 8);
    assert_eq!(with(&[("GGML_SYCL_MEMTRACE", "\"2\"")]).memory_trace.0, 2);
    assert_eq!(with(&[("GGML_SYCL_PROFILE", "\"a b.json\"\r")]).profile.0.unwrap(), PathBuf::from("a b.json"));
    assert_eq!(with(&[("ONEAPI_DEVICE_SELECTOR", "'level_zero:0'\r")]).selector.unwrap(), "level_zero:0");
    assert_eq!(with(&[("\u{feff}ONEAPI_DEVICE_SELECTOR ", " *:0 # the Arc")]).selector.unwrap(), "*:0");
    assert_eq!(with(&[("SYCL_CACHE_DIR", "/disk #2")]).sycl_cache_dir.unwrap(), PathBuf::from("/disk #2"));
    let config = with(&[("ONEAPI_DEVICE_SELECTOR", " \r"), ("GGML_SYCL_DEBUG", "\"\"")]);
    assert!(changes(&config).is_empty() && config.complaints.is_empty());
}

#[test]
fn paths_start_at_home_as_they_would_in_a_shell() {
    let kernels = env::home_dir().unwrap().join("my kernels");
    for text in ["~/my kernels", "\"~/my kernels\"\r", "$HOME/my kernels", " '${HOME}/my kernels'"] {
        let config = with(&["SYCL_CACHE_DIR", "XDG_CACHE_HOME", "GGML_SYCL_PROFILE"].map(|name| (name, text)));
        let paths = [config.sycl_cache_dir, config.xdg_cache_home, config.profile.0];
        assert_eq!(paths.map(Option::unwrap), [kernels.as_path(); 3], "{text:?}");
    }
    for text in ["/disk/~", "./~", "/disk/$NOT_SET", "/costs 5$"] {
        assert_eq!(with(&[("SYCL_CACHE_DIR", text)]).sycl_cache_dir.unwrap(), PathBuf::from(text));
    }
    for text in ["~ada/kernels", "$NOT_SET/kernels"] {
        let config = with(&[("SYCL_CACHE_DIR", text)]);
        assert!(config.sycl_cache_dir.is_none() && config.complaints[0].contains("may start with `~/`"), "{text:?}");
    }
}

#[test]
fn old_names_mean_the_opposite_and_yield_to_new_ones() {
    for (old, new) in [
        ("GGML_SYCL_DISABLE_OPT", "GGML_SYCL_ENABLE_OPT"),
        ("GGML_SYCL_DISABLE_GRAPH", "GGML_SYCL_ENABLE_GRAPH"),
        ("GGML_SYCL_NO_PINNED", "GGML_SYCL_ENABLE_HOST_PINNED_MEM"),
    ] {
        for agreeing in [with(&[(old, "yes")]), with(&[(old, "1"), (new, "off")])] {
            assert_eq!((changes(&agreeing), agreeing.complaints), (vec![(new, "0".into())], vec![]));
        }
        let disagreeing = with(&[(old, "1"), (new, "1")]);
        assert_eq!(changes(&disagreeing), []);
        assert_eq!(disagreeing.complaints, [format!("{old}=\"1\" is ignored: it disagrees with {new}=\"1\"")]);
    }
}

#[test]
fn mistakes_keep_the_defaults_and_name_the_variable() {
    for (name, text, complaint) in [
        ("GGML_OP_OFFLOAD_MIN_BATCH", "many", "=\"many\" is ignored: it should be a whole number"),
        ("GGML_SYCL_ENABLE_VMM", "-1", "=\"-1\" is ignored: it should be 1 or 0"),
        ("GGML_SYCL_DEV2DEV_MEMCPY", "3", "=\"3\" is ignored: it should be one of the numbers in docs/flags.md"),
        ("GGML_SYCL_ENABLE_FUSOIN", "0", " is not a known variable; the nearest is GGML_SYCL_ENABLE_FUSION"),
        ("ggml_sycl_debug", "1", " is not a known variable; the nearest is GGML_SYCL_DEBUG"),
        ("GGML_SYCL_DISABLE_GRAPHS", "1", " is not a known variable; the nearest is GGML_SYCL_DISABLE_GRAPH"),
    ] {
        let config = with(&[(name, text), ("PATH", "/bin")]);
        assert_eq!((changes(&config), config.complaints), (vec![], vec![format!("{name}{complaint}")]));
    }
}

#[test]
fn upstreams_other_variables_are_accepted_with_any_value() {
    for name in WITHOUT_EFFECT.iter().flat_map(|(names, _)| names.split(' ')) {
        let config = with(&[(name, "BF16")]);
        assert_eq!((changes(&config), config.complaints, config.without_effect), (vec![], vec![], vec![name]));
    }
}

#[test]
fn any_text_gives_a_value_or_a_complaint_on_one_line() {
    let (mut random, defaults) = (fastrand::Rng::with_seed(20_261_225), with(&[]).settings());
    let pieces = ["0", "1", "9999999999999999999999", "-", "on", "NO", " ", "\r", "\n", "\"", "'", "é", "\u{1b}", "="];
    for _ in 0..2000 {
        let text: String = (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let config = with(&[(defaults[random.usize(..defaults.len())].0, &text)]);
        assert!(config.complaints.is_empty() || config.settings() == defaults, "{text:?}");
        let mut lines = config.settings().into_iter().map(|(_, value)| value).chain(config.complaints);
        assert!(lines.all(|line| !line.contains(char::is_control)), "{text:?}");
    }
}

#[test]
fn the_manual_has_these_tables() {
    let row = |((name, default), (meaning, others)): ((&str, String), &(&str, &[reader::Spelling]))| {
        let others = others.iter().map(|other| match other {
            Same(name) => format!(" Also spelled `{name}`."),
            Opposite(name) => format!(" `{name}` means the opposite."),
        });
        format!("| `{name}` | {default} |{meaning}{} |\n", others.collect::<String>())
    };
    let acting: String = with(&[]).settings().into_iter().zip(MEANINGS).map(row).collect();
    let row = |(names, reason): &(&str, &str)| format!("| `{}` | {reason} |\n", names.replace(' ', "`, `"));
    for table in [acting, WITHOUT_EFFECT.iter().map(row).collect()] {
        assert!(include_str!("../../docs/flags.md").contains(&table), "docs/flags.md needs these rows:\n{table}");
    }
}
